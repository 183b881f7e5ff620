"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ModelName = Annotated[
    str | None,
    Option(
        "--model",
        "-m",
        metavar="NAME",
        help="A model on Hugging Face, a folder or a GGUF file. Default: $SAYSO_MODEL, else granite-4.0-350m.",
    ),
]
RuntimeName = Annotated[str, Option("--runtime", metavar="NAME", help="auto, native, openvino or torch.")]
Precision = Annotated[
    str, Option("--precision", metavar="NAME", help="auto, w8a8, w4a8, int8, bf16, fp16 or fp32.")
]
Device = Annotated[
    str | None,
    Option(
        "--device",
        metavar="NAME",
        help="cpu, cuda, cuda:N or mps. For Core ML: cpu, neural-engine, gpu, all or replay.",
    ),
]
Threads = Annotated[int | None, Option("--threads", metavar="N", help="CPU threads. Default: one per core.")]
AdapterName = Annotated[
    str, Option("--adapter", metavar="NAME", help="The decision adapter: auto, none, or a safetensors file.")
]
SchemaName = Annotated[
    str, Option("--schema", "-s", metavar="SCHEMA", help="A preset's name, or a JSON or YAML file.")
]
OptionalSchema = Annotated[
    str | None,
    Option(
        "--schema",
        "-s",
        metavar="SCHEMA",
        help="A preset's name, or a JSON or YAML file. A fitted model holds its own.",
    ),
]
Raw = Annotated[bool, Option("--raw", help="Give a fitted model's raw probabilities.")]
TextFile = Annotated[
    Path | None, Option("--file", "-f", metavar="FILE", help="Read a text, PDF, .docx, .eml or HTML file.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Isolate = Annotated[
    bool | None,
    Option(
        "--isolate/--no-isolate",
        help="Keep each question from seeing the others. Default: on, except for encoders.",
        show_default=False,
    ),
]
Truncate = Annotated[bool, Option("--truncate", help="Cut a text that does not fit the model's context.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
Columns = Annotated[
    list[str] | None,
    Option("--column", "-c", metavar="NAME", help="The column that holds the text. Repeat it for several."),
]
Limit = Annotated[int | None, Option("--limit", metavar="N", help="Read only the first N rows.")]
Encoding = Annotated[
    str | None, Option("--encoding", metavar="NAME", help="Such as cp1251. Default: detected.")
]
MaxTokens = Annotated[int, Option("--max-tokens", metavar="N", help="The most tokens for each open field.")]
Source = Annotated[
    str,
    Argument(metavar="FILE", help="A table or document, or a folder of them. - is JSONL on standard input."),
]
Prefix = Annotated[str, Option("--prefix", metavar="TEXT", help="Begin the new columns' names with this.")]
Safe = Annotated[bool, Option("--safe", help="Also escape formulas in a CSV input's own cells.")]
ScoringName = Annotated[str, Option(metavar="NAME", help="forks or likelihood.")]
Temperature = Annotated[float, Option(metavar="T", help="Above 1 flattens the probabilities.")]
DrawSeed = Annotated[int | None, Option(metavar="N", help="Repeat a draw. Default: a new one.")]
