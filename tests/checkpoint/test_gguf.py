"""A GGUF file against the folder that it was converted from, and against the gguf package's own reader."""

import io
import itertools
import shutil
import tracemalloc
from random import Random

import gguf
import numpy as np
import pytest

import sayso
from sayso.backends.loader import open_engine, open_runtime
from sayso.checkpoint.gguf.header import read_header
from sayso.checkpoint.gguf.names import choose, tags_of
from sayso.checkpoint.source import find_checkpoint
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.errors import SaysoError
from tests.backends.checks import refused
from tests.checkpoint.damage import zero_page
from tests.checkpoint.logits import logits, transformers_logits
from tests.checkpoint.tiny_gguf import write_gguf
from tests.server.serving import serving
from tests.tiny import GEMMA_ROPES, LLAMA3, LONGROPE, tiny_checkpoint

pytestmark = pytest.mark.usefixtures("one_thread")

TEAM = {"team": sayso.Choice("Which team?", ["billing", "shipping", "technical"])}
TEXTS = ["Yes, no.  It's 12345\n\n late ", "  在线 🙂 naïve İß\t\r\n", "<|im_end|><s> <think>", " ", ""]
FAMILIES = {
    "llama": {
        "rope_parameters": LLAMA3,
        "attention_bias": True,
        "mlp_bias": True,
        "tie_word_embeddings": False,
    },
    "qwen2": {},
    "qwen3": {},
    "granite": {},
    "gemma3_text": {
        "num_hidden_layers": 6,
        "layer_types": None,
        "query_pre_attn_scalar": 16,
        "rope_parameters": GEMMA_ROPES,
    },
    "phi3": {"rope_parameters": LONGROPE, "original_max_position_embeddings": 256, "sliding_window": 6},
    "smollm3": {"num_hidden_layers": 4},
}


@pytest.fixture(scope="module")
def file(tiny_folder, tmp_path_factory):
    return write_gguf(tiny_folder, tmp_path_factory.mktemp("gguf") / "tiny-Q8_0.gguf", "Q8_0")


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gives_the_logits_of_its_source(family, tmp_path):
    folder = tiny_checkpoint(tmp_path / "source", family, **FAMILIES[family])
    checkpoint, expected = (
        find_checkpoint(write_gguf(folder, tmp_path / "tiny.gguf")),
        transformers_logits(folder),
    )
    assert np.abs(logits(open_runtime(checkpoint, "torch", "fp32", "cpu")) - expected).max() < 1e-4
    assert (
        np.abs(logits(open_runtime(checkpoint, "native", threads=1)) - expected).mean()
        < 0.05 * expected.std()
    )


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0", "Q5_1", "Q4_0"])
def test_weights_are_those_that_the_package_reads(tiny_folder, tmp_path, kind):
    path = write_gguf(tiny_folder, tmp_path / "tiny.gguf", kind)
    reader, tensors = gguf.GGUFReader(path), find_checkpoint(path).tensors
    header = read_header(io.BytesIO(path.read_bytes()), path.stat().st_size)
    assert header.metadata == {k: f.contents() for k, f in reader.fields.items() if not k.startswith("GGUF.")}
    theirs = {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in reader.tensors}
    assert np.array_equal(
        tensors["model.layers.1.mlp.down_proj.weight"].read(), theirs["blk.1.ffn_down.weight"]
    )
    for name, source in find_checkpoint(tiny_folder).tensors.items():
        assert np.abs(tensors[name].read() - source.read()).max() < 0.15 * np.abs(source.read()).max()
        assert np.array_equal(tensors[name].rows(3, 21), tensors[name].mapped()[3:21])
    if kind.startswith("Q"):
        keys = tensors["model.layers.0.self_attn.k_proj.weight"]
        assert np.array_equal(gguf.dequantize(keys.blocks(), gguf.GGMLQuantizationType[kind]), keys.read())
    assert sayso.load(path, threads=1).runtime.info.precision == ("w4a8" if kind == "Q4_0" else "w8a8")


def test_only_the_rows_that_are_asked_for_are_dequantized(tiny_folder, tmp_path):
    table = np.ones((20_000, 64), np.float32)
    path = write_gguf(tiny_folder, tmp_path / "tiny.gguf", "Q8_0", tensors={"token_embd.weight": table})
    tracemalloc.start()
    rows = find_checkpoint(path).tensors["model.embed_tokens.weight"].rows(19_000, 19_100)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert rows.shape == (100, 64) and peak < table.nbytes / 8


def test_byte_level_tokens_and_the_template_are_the_sources(file, tiny_folder):
    ours, source = (open_engine(find_checkpoint(name), threads=1) for name in (file, tiny_folder))
    for text in TEXTS:
        prompt = source.chat.render([{"role": "user", "content": text}])
        assert ours.chat.render([{"role": "user", "content": text}]) == prompt
        assert ours.tokenizer.encode_prompt(prompt) == source.tokenizer.encode_prompt(prompt)
        assert ours.tokenizer.decode(ours.tokenizer.encode(text)) == text
    assert ours.tokenizer.end_tokens == source.tokenizer.end_tokens
    assert ours.tokenizer.control == source.tokenizer.control


@pytest.mark.parametrize("prefix", [True, False])
def test_sentencepiece_joins_the_best_pair_first(tmp_path, prefix):
    folder = tiny_checkpoint(tmp_path / "source", tokenizer="sentencepiece")
    path = write_gguf(folder, tmp_path / "tiny.gguf", keys={"tokenizer.ggml.add_space_prefix": prefix})
    tokenizer = Tokenizer(find_checkpoint(path))
    ids = {tokenizer.piece(t): t for t in range(tokenizer.size) if t not in tokenizer.control}

    def slowly(text):  # in this file, an earlier token has the better score
        parts = list((" " * (prefix and bool(text)) + text).replace(" ", "▁"))
        while pairs := [
            (ids[a + b], n) for n, (a, b) in enumerate(itertools.pairwise(parts)) if a + b in ids
        ]:
            n = min(pairs)[1]
            parts[n : n + 2] = [parts[n] + parts[n + 1]]
        spelled = ([part] if part in ids else [f"<0x{byte:02X}>" for byte in part.encode()] for part in parts)
        return [ids[piece] for pieces in spelled for piece in pieces]

    random, pieces = Random(0), [piece.replace("▁", " ") for piece in ids if "<" not in piece]
    for text in [*TEXTS, *("".join(random.choices(pieces, k=8)) for _ in range(200))]:
        assert tokenizer.encode(text) == slowly(text) and tokenizer.decode(slowly(text)) == text
    assert tokenizer.before == [1]


def test_a_template_cannot_leave_its_sandbox(tiny_folder, tmp_path):
    mark = tmp_path / "mark"
    template = f"{{{{ cycler.__init__.__globals__.os.mkdir('{mark}') }}}}"
    path = write_gguf(tiny_folder, tmp_path / "tiny.gguf", keys={"tokenizer.chat_template": template})
    with refused("chat template.*unsafe"):
        sayso.load(path, threads=1).generate("Hello", max_tokens=1)
    assert not mark.exists()


def test_split_files_a_folder_and_a_file_with_no_ending(file, tiny_folder, tmp_path):
    (folder := tmp_path / "split").mkdir()
    first = write_gguf(tiny_folder, folder / "tiny.gguf", "Q8_0", parts=3)
    _, second, last = sorted(folder.iterdir())
    expected = sayso.load(file, threads=1).decide("Late.", TEAM)["team"].probabilities
    for name in (first, last, folder, shutil.copy(file, tmp_path / "sha256-0a1b")):
        assert sayso.load(name, threads=1).decide("Late.", TEAM)["team"].probabilities == expected
    with refused("one of 3 parts"):
        find_checkpoint(shutil.copy(first, folder / "renamed.gguf"))
    with refused("several GGUF files.*renamed.gguf"):
        find_checkpoint(folder)
    shutil.copy(second, last)
    with refused(f"{last.name} is damaged"):
        find_checkpoint(first)
    last.unlink()
    with refused(f"{last.name} is missing"):
        find_checkpoint(first)


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"keys": {"general.architecture": "mamba"}}, "the 'mamba' architecture"),
        ({"keys": {"general.type": "adapter"}}, "'adapter', not a whole model"),
        ({"keys": {"llama.expert_count": 8}}, "with experts"),
        ({"keys": {"llama.pooling_type": 3}}, "embeds or ranks"),
        ({"keys": {"llama.rope.scaling.type": "yarn"}}, "yarn rope scaling"),
        ({"keys": {"llama.attention.head_count_kv": [2, 0]}}, "layers that differ"),
        ({"keys": {"tokenizer.ggml.pre": None}}, "'default' pre-tokenizer"),
        ({"keys": {"tokenizer.ggml.model": "rwkv"}}, "'rwkv' tokenizer"),
        ({"keys": {"llama.block_count": None}}, "damaged.*block_count"),
        ({"tensors": {"output_norm.weight": np.ones(64, np.int32)}}, "I32 weights"),
        ({"tensors": {"blk.0.ssm_a.weight": np.ones(4, np.float32)}}, "the tensor blk.0.ssm_a"),
        ({"tensors": {"blk.1.ffn_up.weight": None}}, "without model.layers.1.mlp.up_proj"),
    ],
)
def test_what_cannot_be_run_is_named(tiny_folder, tmp_path, changes, fault):
    with refused(f"odd.gguf.*{fault}"):
        sayso.load(write_gguf(tiny_folder, tmp_path / "odd.gguf", **changes))


def test_a_file_that_is_cut_or_unfinished_is_named(file, tmp_path):
    data, path = file.read_bytes(), tmp_path / "cut.gguf"
    cuts = [data[:size] for size in (0, 3, 20, 500, len(data) // 2, len(data) - 1)]
    for damaged in (*cuts, data[: len(data) // 2].ljust(len(data), b"\0"), b"version https://git-lfs"):
        path.write_bytes(damaged)
        with refused("cut.gguf is damaged"):
            sayso.load(path)


def test_any_damage_to_the_header_is_an_error_that_names_the_file_or_is_harmless(file, tmp_path):
    data, path, random = file.read_bytes(), tmp_path / "odd.gguf", Random(0)
    end, refusals = gguf.GGUFReader(file).data_offset, 0
    for place in [*random.sample(range(700), 100), *random.sample(range(700, end), 100)]:
        path.write_bytes(data[:place] + bytes([data[place] ^ random.randrange(1, 256)]) + data[place + 1 :])
        try:
            Tokenizer(find_checkpoint(path))
        except SaysoError as error:
            refusals += 1
            assert "odd.gguf" in str(error)
    assert refusals > 150


@pytest.mark.parametrize("damaged", ["a head's size", "a list's length"])
def test_a_damaged_size_is_refused_before_it_takes_memory(tiny_folder, tmp_path, damaged):
    keys = {"llama.attention.key_length": 1 << 24, "llama.rope.dimension_count": None}
    path = write_gguf(tiny_folder, tmp_path / "odd.gguf", keys=keys)
    if damaged == "a list's length":
        data = bytearray(path.read_bytes())
        data[data.index(b"token_type") + len(b"token_type") + 8 + 2] = 0x80
        path.write_bytes(data + bytes(1 << 25))
    tracemalloc.start()
    with refused("odd.gguf"):
        find_checkpoint(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10e6


def test_a_fit_notices_another_file_and_follows_one_that_moved_with_it(file, tmp_path):
    (home := tmp_path / "home").mkdir()
    rows = [{"state": f"Text {n}", "gold": {"late": n % 2 == 0}} for n in range(24)]
    model = sayso.load(shutil.copy(file, home / "tiny.gguf"), threads=1)
    model.fit(rows, {"late": sayso.YesNo("Is it late?")}).save(home / "fitted")
    moved = home.rename(tmp_path / "moved")
    assert sayso.load(moved / "fitted", threads=1).decide("Late.")["late"].calibrated
    zero_page((home := moved.rename(home)) / "tiny.gguf", 2)
    with refused("needs that very model.*other weights"):
        sayso.load(home / "fitted")


def test_the_commands_take_a_file(file, run):
    assert "team" in run("decide", "Late.", "-s", '{"team": ["a", "b"]}', "-m", str(file))[0]
    assert run("pull", str(file))[0].strip() == str(file)
    assert "no file 'models/none.gguf'" in run("pull models/none.gguf", status=2)[1]
    run("export", str(file), "-o", "bundle", "--buckets", "256")
    assert Tokenizer(find_checkpoint("bundle")).encode(TEXTS[0]) == Tokenizer(find_checkpoint(file)).encode(
        TEXTS[0]
    )


def test_a_server_shows_the_files_name_and_not_its_path(file):
    with serving(sayso.load(file, threads=1)) as client:
        assert client.post("/decide", json={"state": "Late.", "schema": {"team": ["a", "b"]}}).is_success
        listed = client.get("/v1/models").text
    assert file.name in listed and str(file.parent) not in listed


FILES = [
    *("m-Q4_K.gguf", "m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "m.f16.gguf", "m-BF16.gguf", "mmproj-F16.gguf"),
    *("Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf", "m-IQ3_S-imat.gguf", "README.md"),
    *("m-q5_0.gguf", "m-q5_0-00001-of-00002.gguf", "small-Q6_K.gguf", "large-Q6_K.gguf"),
]


def test_a_tag_chooses_one_model():
    chosen = {
        "Q4_K": 0,
        "q4_k_m": 1,
        "UD-Q4_K_M": 2,
        "F16": 3,
        "Q8_0": 6,
        "IQ3_S": 8,
        "Q5_0": 10,
        FILES[7]: 6,
    }
    assert {tag: FILES.index(choose("a/b", tag, FILES)[0]) for tag in chosen} == chosen
    assert all(choose("a/b", tag, FILES) == parts for tag, parts in tags_of(FILES).items())
    for tag, fault in [
        ("Q6_K", "several.*large-Q6_K.gguf"),
        ("Q4", "no GGUF file.*'Q4_K_M'"),
        (None, "Choose"),
    ]:
        with refused(fault):
            choose("a/b", tag, FILES)
