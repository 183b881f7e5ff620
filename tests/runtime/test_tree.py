import pytest

from sayso.arrays import ints
from sayso.runtime.tree import ROOT, Tree, TreeBuilder


def test_paths_that_begin_alike_share_nodes():
    builder = TreeBuilder()
    ends = [builder.add(path) for path in ([5, 6, 7], [5, 6, 8], [9], [5, 6])]
    tree = builder.build()
    assert ends == [2, 3, 4, 1]
    assert (tree.tokens.tolist(), tree.depths.tolist()) == ([5, 6, 7, 8, 9], [0, 1, 2, 2, 0])
    assert [row.nonzero()[0].tolist() for row in tree.visible] == [[0], [0, 1], [0, 1, 2], [0, 1, 3], [4]]
    assert tree.path(3).tolist() == [0, 1, 3]


def test_a_tree_after_a_trunk():
    tree = Tree(ints([5, 6]), ints([ROOT, ROOT]))
    assert tree.after([1, 2]).parents.tolist() == [ROOT, 0, 1, 1]
    assert tree.after([]).parents.tolist() == [ROOT, ROOT]


@pytest.mark.parametrize("parents", [[0, 0], [ROOT, 1], [ROOT, -2], [ROOT]])
def test_a_node_needs_an_earlier_parent(parents):
    with pytest.raises(ValueError, match="parent"):
        Tree(ints([5, 6]), ints(parents))
