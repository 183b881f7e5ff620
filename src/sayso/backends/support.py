"""Tells from a checkpoint's config alone that it cannot be run, so that its weights are not downloaded in vain."""

from sayso.backends.graph.decoder import read_graph_decoder
from sayso.backends.loader import check_fallback, means_native
from sayso.checkpoint.decoder import read_decoder
from sayso.checkpoint.encoder import check_family, is_encoder
from sayso.checkpoint.interface import Checkpoint, UnsupportedError


def check_architecture(checkpoint: Checkpoint, runtime: str = "auto", precision: str = "auto") -> None:
    if is_encoder(checkpoint):
        return check_family(checkpoint)
    try:
        (read_decoder if means_native(runtime, precision) else read_graph_decoder)(checkpoint.config)
    except UnsupportedError as reason:
        check_fallback(checkpoint, runtime, precision, reason)
        from sayso.backends.torch.loading import check_config

        check_config(checkpoint)
