"""Tells from a checkpoint's config alone that it cannot be run, so that its weights are not downloaded in vain."""

from sayso.backends.loader import need_torch
from sayso.checkpoint.decoder import UnsupportedError, read_decoder
from sayso.checkpoint.encoder import check_family, is_encoder
from sayso.checkpoint.interface import Checkpoint
from sayso.errors import SaysoError
from sayso.messages import with_setting


def check_architecture(checkpoint: Checkpoint, runtime: str = "auto", precision: str = "auto") -> None:
    if is_encoder(checkpoint):
        return check_family(checkpoint)
    try:
        read_decoder(checkpoint.config)
    except UnsupportedError as reason:
        refusal = f"The native and openvino runtimes do not support {reason}"
        if runtime not in ("auto", "torch") or precision in ("w8a8", "int8"):
            fix = with_setting("Use {}, at bf16, fp16 or fp32.", "runtime='torch'", "--runtime torch")
            raise SaysoError(f"{refusal}.", fix) from None
        need_torch(f"{refusal}, so {checkpoint.name}")
        from sayso.backends.torch.loading import check_config

        check_config(checkpoint)
