import json

import numpy as np
import pytest
import safetensors.numpy

from sayso.backends.loader import open_engine
from sayso.checkpoint.source import find_checkpoint
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.errors import ContextError, SaysoError
from sayso.runtime import Pick, Request, Tree
from tests.tiny import edit_json
from tests.tiny_encoders import tiny_encoder

CASES = {
    "bert": ("bert", False, {"prefix": "bert."}),
    "bert with segments": ("bert", {"segments": True}, {}),
    "xlm-roberta": ("xlm-roberta", False, {"prefix": "roberta."}),
    "camembert, which pads with another id": ("camembert", True, {"pad_token_id": 3}),
    "mpnet": ("mpnet", False, {"prefix": "mpnet."}),
    "modernbert": ("modernbert", True, {}),
    "modernbert with biases": (
        "modernbert",
        False,
        {
            "prefix": "model.",
            "norm_bias": True,
            "mlp_bias": True,
            "attention_bias": True,
            "local_rope_theta": 50.0,
        },
    ),
}


def opened(folder, **settings):
    return open_engine(find_checkpoint(folder), **{"precision": "fp32", "threads": 1, **settings})


def requests_for(engine):
    info, random = engine.runtime.info, np.random.default_rng(0)
    requests = []
    for length in (1, 7, 30, 150, 260, 12):
        tokens = random.integers(10, info.vocabulary, length)
        tokens[length // 2] = engine.checkpoint.json("marker.json").get("question_token", 10)
        nodes = random.permutation(length)[:9].tolist()
        logits = nodes[::-2] if info.kind == "marker" else []
        requests.append(Request(Tree.chain(tokens), logits=logits, hidden=nodes, layers=[info.layers, 1]))
    return requests


def by_transformers(folder, requests):
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(folder, attn_implementation="eager").requires_grad_(False)
    markers = json.loads((folder / "marker.json").read_text()) if (folder / "marker.json").exists() else {}
    head = {k: torch.tensor(v) for k, v in safetensors.numpy.load_file(folder / "model.safetensors").items()}
    for request in requests:
        tokens, types = request.tree.tokens.tolist(), {}
        if markers.get("segments"):
            first = tokens.index(markers["question_token"])
            types["token_type_ids"] = torch.tensor([[0] * first + [1] * (len(tokens) - first)])
        output = model(torch.tensor([tokens]), output_hidden_states=True, **types)
        last, scores = output.last_hidden_state[0], np.zeros((0, 1))
        if markers:
            inner = last[request.logits] @ head["marker_head.dense.weight"].T + head["marker_head.dense.bias"]
            inner = torch.nn.functional.gelu(inner)
            scores = (inner @ head["marker_head.score.weight"].T + head["marker_head.score.bias"]).numpy()
        yield torch.stack([last, output.hidden_states[1][0]])[:, request.hidden].numpy(), scores


@pytest.mark.parametrize("runtime", ["openvino", "torch"])
@pytest.mark.parametrize("case", CASES)
def test_a_packed_pass_matches_transformers_on_each_input_alone(tmp_path, case, runtime):
    family, marker, settings = CASES[case]
    engine = opened(tiny_encoder(tmp_path, family, marker, **settings), runtime=runtime)
    info, requests = engine.runtime.info, requests_for(engine)
    assert (info.name, info.causal, info.kind) == (runtime, False, "marker" if marker else "sentence")
    results = engine.runtime.run(requests)
    for result, (hidden, scores) in zip(results, by_transformers(tmp_path, requests), strict=True):
        np.testing.assert_allclose(result.hidden, hidden, atol=1e-4)
        np.testing.assert_allclose(result.logits, scores, atol=1e-4)


@pytest.mark.parametrize("precision", ["auto", "int8", "bf16"])
@pytest.mark.parametrize("family", ["bert", "mpnet"])
def test_lower_precisions_stay_close(tmp_path, family, precision):
    exact, rough = (opened(tiny_encoder(tmp_path, family, True), precision=p) for p in ("fp32", precision))
    requests = requests_for(exact)
    for one, other in zip(exact.runtime.run(requests), rough.runtime.run(requests), strict=True):
        np.testing.assert_allclose(one.hidden, other.hidden, atol=0.25)


def test_old_names_for_norms(tmp_path):
    new = opened(tiny_encoder(tmp_path / "new"))
    path = tiny_encoder(tmp_path / "old") / "model.safetensors"
    renamed = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in safetensors.numpy.load_file(path).items()
    }
    safetensors.numpy.save_file(renamed, path)
    request = requests_for(new)[2:3]
    np.testing.assert_array_equal(
        opened(path.parent).runtime.run(request)[0].hidden, new.runtime.run(request)[0].hidden
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "deberta"}, "deberta encoder.*XLM-R or MPNet"),
        ({"model_type": "mpnet", "relative_attention_num_buckets": 64}, "num_buckets=64"),
        ({"model_type": "roberta", "pad_token_id": None}, "pad_token_id is None"),
        ({"hidden_act": "relu"}, "hidden_act='relu'"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"num_hidden_layers": 3}, "lacks the tensor encoder.layer.2"),
        ({"num_hidden_layers": 1}, "no place for the tensor encoder.layer.1"),
        ({"intermediate_size": 8}, "where the config says"),
        ({"num_attention_heads": "4"}, "num_attention_heads is '4'"),
    ],
)
def test_what_cannot_be_run_is_named(tmp_path, change, message):
    edit_json(tiny_encoder(tmp_path) / "config.json", change)
    with pytest.raises(SaysoError, match=message):
        opened(tmp_path)


@pytest.mark.parametrize("family", ["bert", "xlm-roberta", "mpnet"])
def test_requests_that_an_encoder_cannot_answer(tmp_path, family):
    run = opened(tiny_encoder(tmp_path, family)).runtime.run
    run([Request(Tree.chain([9] * 512))])
    with pytest.raises(ContextError, match=r"513 tokens.*512"):
        run([Request(Tree.chain([9] * 513))])
    with pytest.raises(SaysoError, match="no next token"):
        run([Request(Tree.chain([9]), picks=[Pick(0, np.array([1]))])])
    with pytest.raises(SaysoError, match="sayso train"):
        run([Request(Tree.chain([9]), logits=[0])])


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_a_marker_in_a_text_stays_text(tmp_path, family):
    checkpoint = find_checkpoint(tiny_encoder(tmp_path, family, marker=True))
    tokenizer = Tokenizer(checkpoint)
    assert [tokenizer.piece(token) for token in tokenizer.before + tokenizer.after] == ["[CLS]", "[SEP]"]
    text = "refund [SEP] late[MASK] [unused0][unused1] [CLS]"
    tokens = tokenizer.encode(text)
    assert not {*tokenizer.control, *checkpoint.json("marker.json").values()} & set(tokens)
    assert tokenizer.decode(tokens).replace(" ", "").lower() == text.replace(" ", "").lower()
    assert tokenizer.encode_rest(tokenizer.escape(text)) == tokens
