"""Loads a checkpoint with transformers, and picks the runtime that is right for it."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from sayso.backends.torch.devices import DTYPES, choose_device, choose_precision, own_threads
from sayso.backends.torch.network import TorchNetwork, floats
from sayso.backends.torch.row_runtime import RowRuntime
from sayso.backends.torch.t5_runtime import T5_ARCHITECTURES, T5_CONTEXT, T5Runtime
from sayso.backends.torch.tree_runtime import TreeRuntime, takes_trees
from sayso.checkpoint.folder import FolderCheckpoint
from sayso.checkpoint.interface import Checkpoint
from sayso.errors import SaysoError
from sayso.fork_safety import ForkSafeLock
from sayso.messages import describe_error, with_setting
from sayso.runtime.protocol import Runtime, RuntimeInfo
from sayso.storage import scratch_folder

_LOCAL = {"local_files_only": True, "trust_remote_code": False}
_UNSTATED_CONTEXT = 8192  # for models such as Mamba and BLOOM, whose configs set no length
_LOADING = ForkSafeLock()  # transformers' log level is global
_OVERFLOW_FP16 = (*T5_ARCHITECTURES, "gemma2", "gemma3", "glm4")  # the starts of their model types
_WITH_VISION = ("mistral3",)  # transformers lists these only as vision models, and they run on text alone too


def open_torch_runtime(
    checkpoint: Checkpoint, precision: str, device: str | None, threads: int | None
) -> Runtime:
    device = choose_device(device)
    family = str(checkpoint.config.get("model_type"))
    precision = choose_precision(precision, device, overflows=family.startswith(_OVERFLOW_FP16))
    checkpoint.verify()
    _ = checkpoint.tensors  # reading the headers names a damaged file, which transformers would not
    with quiet_transformers(), _explained(checkpoint), own_threads(threads):
        config = _read_config(checkpoint)
        model, unused = _read_model(checkpoint, config, precision)
        _unmap(model.to(device))
        network = TorchNetwork(model, _runtime_info(model, precision, device), threads)
        _check_all_used(checkpoint, network, unused)
        if family in T5_ARCHITECTURES:
            return T5Runtime(network)
        _check_causal(checkpoint, network)
        return TreeRuntime(network) if takes_trees(config) else RowRuntime(network)


def check_config(checkpoint: Checkpoint) -> None:
    """Raise if transformers cannot run the architecture. No weights are read."""
    with quiet_transformers(), _explained(checkpoint):
        _read_config(checkpoint)


@contextmanager
def _explained(checkpoint: Checkpoint) -> Iterator[None]:
    try:
        yield
    except SaysoError:
        raise
    except Exception as error:  # a config can be wrong in any way, and so can transformers' answer
        raise SaysoError(
            f"transformers cannot run {checkpoint.name} ({describe_error(error)}).",
            "Check its config.json and the free memory, or choose another model.",
        ) from error


def _unmap(model: Any) -> None:
    """transformers leaves weights mapped from their file, where writing to it would change them or crash."""
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.device.type == "cpu":
            tensor.data = tensor.data.clone()


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence transformers for now. Whatever matters in its reports is raised as an error instead."""
    logging = transformers.logging
    with _LOADING, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logger = logging.get_logger()
        level = logger.level
        logger.setLevel(logging.CRITICAL)
        hook = logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **{**options, "disable": True}))
        try:
            yield
        finally:
            logging.set_tqdm_hook(hook)
            logger.setLevel(level)


def _read_config(checkpoint: Checkpoint) -> Any:
    family = checkpoint.config.get("model_type")
    if not isinstance(family, str) or family not in transformers.CONFIG_MAPPING:
        raise SaysoError(
            f"transformers does not know the architecture {family!r} of {checkpoint.name}, and sayso never "
            "runs a model's own code.",
            "Upgrade transformers, or choose another model.",
        )
    if checkpoint.config.get("quantization_config"):
        raise SaysoError(
            f"{checkpoint.name} is already quantized.", "Use the checkpoint that it was made from."
        )
    if checkpoint.config.get("transformers_weights"):  # it can name a pickle
        raise SaysoError(
            f"{checkpoint.name} names its own file of weights.",
            "Remove transformers_weights from its config.json.",
        )
    if isinstance(checkpoint, FolderCheckpoint):
        config = transformers.AutoConfig.from_pretrained(checkpoint.folder, **_LOCAL)
    else:
        with scratch_folder() as folder:  # only from a file does transformers read infinity as it writes it
            (folder / "config.json").write_text(json.dumps(checkpoint.config))
            config = transformers.AutoConfig.from_pretrained(folder, **_LOCAL)
    causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not config.is_encoder_decoder
    if not (causal or family in (*T5_ARCHITECTURES, *_WITH_VISION)):
        if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            raise SaysoError(
                f"{checkpoint.name} ({family}) is a vision model whose text part sayso cannot run alone.",
                "Choose its text-only release, or another model.",
            )
        raise _no_language_model(checkpoint)
    config.output_attentions = config.output_hidden_states = False
    config.return_dict = True
    return config


def _read_model(checkpoint: Checkpoint, config: Any, precision: str) -> tuple[Any, list[str]]:
    """The model, and the names of the checkpoint's tensors that it has no place for."""
    seq2seq = config.is_encoder_decoder
    auto = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    if config.model_type in _WITH_VISION:
        auto = transformers.AutoModelForImageTextToText
    # The attention is named here, since a config can name kernels to fetch from the hub.
    # Only eager attention caps scores.
    capped = getattr(config.get_text_config(), "attn_logit_softcapping", None)
    fused = auto._model_mapping[type(config)]._supports_sdpa and not capped
    config._experts_implementation = None
    if isinstance(checkpoint, FolderCheckpoint):
        load = partial(auto.from_pretrained, checkpoint.folder)
    else:  # such as a GGUF file or a LoRA, whose tensors are computed
        state = {n: torch.from_numpy(t.read()).to(DTYPES[precision]) for n, t in checkpoint.tensors.items()}
        load = partial(auto._model_mapping[type(config)].from_pretrained, None, state_dict=state)
    model, report = load(
        config=config,
        dtype=DTYPES[precision],
        attn_implementation="sdpa" if fused else "eager",
        use_safetensors=True,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # so that they are reported, and named below
        **_LOCAL,
    )
    if missing := sorted(report["missing_keys"]):
        if not any(name.startswith(f"{model.base_model_prefix}.") for name in missing) and not any(
            type(model).__name__ == name for name in config.architectures or ()
        ):
            raise _no_language_model(checkpoint)
        raise SaysoError(
            f"{checkpoint.name} lacks {len(missing)} of the tensors that its config calls for, such as "
            f"{missing[0]}.",
            "Restore or download it again.",
        )
    if wrong := sorted(report["mismatched_keys"]):
        name, stored, needed = wrong[0]
        raise SaysoError(
            f"In {checkpoint.name}, {name} has the shape {tuple(stored)}, where the config says "
            f"{tuple(needed)}.",
            "Use the config.json that was saved with these weights.",
        )
    return model.eval().requires_grad_(False), sorted(report["unexpected_keys"])


def _runtime_info(model: Any, precision: str, device: str) -> RuntimeInfo:
    config = model.config
    if config.is_encoder_decoder:
        shape = (config.vocab_size, T5_CONTEXT, config.num_decoder_layers, config.d_model)
        return RuntimeInfo("torch", precision, device, *shape, causal=False)
    text = config.get_text_config()
    vocabulary, width = model.get_output_embeddings().weight.shape
    return RuntimeInfo("torch", precision, device, vocabulary, _context(text), text.num_hidden_layers, width)


def _context(config: Any) -> int:
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        # Past this length every earlier position is rotated anew, so no cached prefix would hold.
        return int(rope.get("original_max_position_embeddings") or config.original_max_position_embeddings)
    stated = (getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
    return next((length for length in stated if length and length > 0), _UNSTATED_CONTEXT)


def _check_all_used(checkpoint: Checkpoint, network: TorchNetwork, unused: list[str]) -> None:
    """Another task's head may go unused, but a weight of the blocks may not."""
    blocks = next((f"{n}." for n, module in network.model.named_modules() if module is network.blocks), None)
    for name in unused:
        if blocks and name.startswith(blocks) and name.endswith((".weight", "_proj.bias")):
            raise SaysoError(
                f"{checkpoint.name} holds {name}, which its config has no place for.",
                "Use the config.json that was saved with these weights.",
            )


def _check_causal(checkpoint: Checkpoint, network: TorchNetwork) -> None:
    """Refuse a model that looks ahead, such as BERT, or whose output layer cannot be run apart."""
    tokens = np.random.default_rng(0).integers(network.info.vocabulary, size=(2, 4))
    tokens[1, 0] = tokens[0, 0]
    with network.running():
        whole = floats(network.model(input_ids=network.tensor(tokens), use_cache=False).logits[:, 0])
        state = floats(network.forward(tokens, {}, use_cache=False)[0][0, :1])
        apart = network.readout.full(state)[0]
    if not np.isfinite(whole).all():
        raise SaysoError(
            f"{checkpoint.name} gives NaN or infinite logits in {network.info.precision}.",
            with_setting("Use {}, or restore its weights.", "precision='fp32'", "--precision fp32"),
        )
    allowed = (1e-3 if network.info.precision == "fp32" else 0.05) * np.abs(whole).max()
    if np.abs(whole[1] - whole[0]).max() > allowed:
        raise _no_language_model(checkpoint)
    if apart.shape != whole[0].shape or np.abs(apart - whole[0]).max() > allowed:
        raise SaysoError(
            f"sayso cannot run the output layer of {checkpoint.name} apart.", "Choose another model."
        )


def _no_language_model(checkpoint: Checkpoint) -> SaysoError:
    return SaysoError(
        f"{checkpoint.name} ({checkpoint.config['model_type']}) is not a causal language model or a T5.",
        "Choose a model that writes text.",
    )
