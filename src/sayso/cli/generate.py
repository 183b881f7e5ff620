"""sayso generate"""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sayso.cli import options
from sayso.cli.flag_groups import ModelFlags
from sayso.cli.inputs import read_file, read_text
from sayso.cli.terminal import note, print_json, printable
from sayso.errors import SaysoError
from sayso.generate.settings import GenerateKeywords, GenerateSettings
from sayso.messages import quantity


def generate(
    prompt: Annotated[str | None, Argument(metavar="PROMPT", help="Default: standard input.")] = None,
    file: options.TextFile = None,
    encoding: options.Encoding = None,
    system: Annotated[str | None, Option(metavar="TEXT", help="A system message.")] = None,
    json_schema: Annotated[
        str | None, Option(metavar="FILE", help="Write JSON that fits this schema: a file, or JSON itself.")
    ] = None,
    regex: Annotated[str | None, Option(metavar="PATTERN", help="Write text that matches this.")] = None,
    grammar: Annotated[Path | None, Option(metavar="FILE", help="Write text in this Lark grammar.")] = None,
    choice: Annotated[list[str] | None, Option(metavar="TEXT", help="Write one of these. Repeat it.")] = None,
    max_tokens: Annotated[int, Option(metavar="N", help="Cut the output after this many tokens.")] = 512,
    temperature: Annotated[float, Option(metavar="T", help="0 is greedy; above 0 samples.")] = 0.0,
    top_k: Annotated[int | None, Option(metavar="K", help="Sample from the K likeliest tokens.")] = None,
    top_p: Annotated[float, Option(metavar="P", help="Sample from this much of the probability.")] = 1.0,
    min_p: Annotated[float, Option(metavar="P", help="Skip tokens below P times the likeliest.")] = 0.0,
    repetition_penalty: Annotated[float, Option(metavar="X", help="Above 1 discourages repeats.")] = 1.0,
    frequency_penalty: Annotated[float, Option(metavar="X", help="Lower a token for each use.")] = 0.0,
    presence_penalty: Annotated[float, Option(metavar="X", help="Lower a token once it is used.")] = 0.0,
    logprobs: Annotated[
        int | None, Option(metavar="N", help="With --json, give each token's log-probability and N rivals.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Make sampling repeatable.")] = None,
    stop: Annotated[list[str] | None, Option(metavar="TEXT", help="End before this text. Repeat it.")] = None,
    beams: Annotated[int, Option(metavar="N", help="Search with this many beams.")] = 1,
    length_penalty: Annotated[float, Option(metavar="X", help="Higher favours longer beams.")] = 1.0,
    results: Annotated[int, Option(metavar="N", help="How many beams to return, with --json.")] = 1,
    as_json: options.AsJson = False,
    loading: ModelFlags = ModelFlags(),
) -> None:
    """Generate text, freely or under a constraint. Constrained output that was cut exits with status 2."""
    keywords = GenerateKeywords(
        json_schema=None if json_schema is None else _schema(json_schema, encoding),
        regex=regex,
        grammar=None if grammar is None else read_file(grammar, encoding),
        choices=choice,
        max_tokens=max_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        repetition_penalty=repetition_penalty,
        frequency_penalty=frequency_penalty,
        presence_penalty=presence_penalty,
        logprobs=logprobs,
        seed=seed,
        stop=stop,
        beams=beams,
        length_penalty=length_penalty,
        results=results,
    )
    settings = GenerateSettings.of(keywords)
    if results > 1 and not as_json:
        raise SaysoError("Several results need --json, which keeps them apart.")
    if logprobs is not None and not as_json:
        raise SaysoError("--logprobs needs --json.")
    messages = [{"role": "system", "content": system}] if system else []
    messages.append({"role": "user", "content": read_text(prompt, file, encoding)})
    stream = loading.load().stream(messages, **keywords)
    if as_json:
        print_json(asdict(stream.result))
    else:
        for piece in stream:
            print(printable(piece) if sys.stdout.isatty() else piece, end="", flush=True)
        print(flush=True)
    done = stream.result
    written = quantity(len(done.token_ids), "token")
    if done.finish_reason == "length":
        fix = "Raise --max-tokens." if len(done.token_ids) == max_tokens else "The model's context is full."
        if settings.constraints:
            raise SaysoError(f"The output was cut after {written}, so it is incomplete.", fix)
        note(f"The output was cut after {written}. {fix}")
    if not as_json:
        rate = done.timing.decode_tokens_per_second
        note(f"{written}: the first after {done.timing.first_token_ms:,.0f} ms, then {rate:,.1f} a second.")


def _schema(source: str, encoding: str | None) -> Any:
    return source if source.lstrip().startswith("{") else read_file(Path(source), encoding)
