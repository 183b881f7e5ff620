import pickle

import pytest

from sayso.label.plan import LabelPlan
from tests.extract.orders import SCHEMA as ORDER
from tests.learn.tickets import SCHEMA


@pytest.mark.parametrize("schema", [SCHEMA, ORDER])
def test_a_plan_travels_to_a_worker(schema):
    plan = LabelPlan(schema, prefix="m_")
    assert pickle.loads(pickle.dumps(plan)).columns == plan.columns
    assert plan.columns[-1].name == "m_sayso_error"
