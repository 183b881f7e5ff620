"""Tells from a checkpoint's config alone that it cannot be run, so that its weights are not downloaded in vain."""

from sayso.backends.graph.decoder import read_graph_decoder
from sayso.backends.loader import NATIVE_PRECISIONS, means_native, need_torch
from sayso.checkpoint.decoder import read_decoder
from sayso.checkpoint.encoder import check_family, is_encoder
from sayso.checkpoint.interface import Checkpoint, UnsupportedError
from sayso.errors import SaysoError
from sayso.messages import with_setting


def check_architecture(checkpoint: Checkpoint, runtime: str = "auto", precision: str = "auto") -> None:
    if is_encoder(checkpoint):
        return check_family(checkpoint)
    native = runtime == "native" or means_native(runtime, precision)
    try:
        (read_decoder if native else read_graph_decoder)(checkpoint.config)
    except UnsupportedError as reason:
        refusal = f"The {'native' if native else 'openvino'} runtime does not support {reason}"
        if runtime not in ("auto", "torch") or precision in (*NATIVE_PRECISIONS, "int8"):
            fix = with_setting("Use {}, at bf16, fp16 or fp32.", "runtime='torch'", "--runtime torch")
            raise SaysoError(f"{refusal}.", fix) from None
        need_torch(f"{refusal}, so {checkpoint.name}")
        from sayso.backends.torch.loading import check_config

        check_config(checkpoint)
