import pickle

import pytest

from sayso.errors import SaysoError, missing_extra
from sayso.messages import with_setting
from sayso.schema.errors import FieldError

CUT = with_setting("Shorten it, or pass {}.", "truncate=True", "--truncate", "Shorten it.")


def test_a_missing_extra_gives_the_command_and_never_the_bare_name():
    error = missing_extra("torch", "Training")
    assert error.cause == "Training needs the 'torch' extra."
    assert error.fix.endswith('pip install "path/to/sayso[torch]"')
    assert 'pip install "sayso[torch] @ git+URL"' in error.fix  # pip reads git+URL[torch] as a URL


@pytest.mark.parametrize(
    ("audience", "fix"),
    [
        ("python", "Shorten it, or pass truncate=True."),
        ("command", "Shorten it, or pass --truncate."),
        ("server", "Shorten it."),
    ],
)
def test_each_reader_is_told_of_its_own_setting_after_travelling(audience, fix):
    error = pickle.loads(pickle.dumps(FieldError("team", "it is long.", CUT).within("row 3")))
    assert type(error) is FieldError and error.field == "team"
    assert error.message(audience) == f"row 3: Field 'team': it is long. {fix}"


def test_the_message_is_the_cause_and_then_the_fix():
    error = SaysoError("It is long.", CUT)
    assert str(error) == f"{error.cause} {error.fix}" == "It is long. Shorten it, or pass truncate=True."
    assert str(error.within("a.csv")).startswith("a.csv: ") and error.cause == "It is long."
