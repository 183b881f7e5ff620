import copy
import pickle

import pytest

import sayso
from tests.learn.tickets import SCHEMA, tickets
from tests.tiny_encoders import tiny_encoder


def answers(model, schema=None):
    return model.decide("Where is my parcel?", schema).to_dict()["answers"]


@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_a_model_pickles_as_what_loads_it_again(tiny_folder, precision):
    model = sayso.load(tiny_folder, precision=precision, threads=1)
    pickled = pickle.dumps(model)
    assert len(pickled) < 1000
    again = pickle.loads(pickled)
    assert again.runtime.info == model.runtime.info
    assert answers(again, SCHEMA) == answers(model, SCHEMA)


@pytest.mark.parametrize("encoder", [False, True])
def test_a_fit_that_was_never_saved_travels_with_its_model(tiny_model, tmp_path, encoder):
    fitted = (sayso.load(tiny_encoder(tmp_path)) if encoder else tiny_model).fit(tickets(40), SCHEMA)
    expected = answers(fitted)
    assert all(answer["calibrated"] for answer in expected.values())
    assert answers(pickle.loads(pickle.dumps(fitted))) == answers(copy.deepcopy(fitted)) == expected
