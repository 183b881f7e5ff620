"""A GGUF file in sayso and in llama.cpp: the token ids of awkward texts, and the KL of each next token."""

from pathlib import Path

import numpy as np
import peers
from scipy.special import log_softmax

import sayso
from sayso.runtime import Request, Tree

AWKWARD = [
    "Hello, world! I'm sure it's fine; WE'LL see, you'RE right, o'clock ’tis.",
    "  two leading spaces, three   inside,\ta tab and two trailing  ",
    "line one\r\nline two\n\n\n  \n\tindented\n",
    "1 22 333 4444 1234567890 3.14159 1,000,000 ٣٤٥ ４５６ ²³ ½ Ⅷ",
    "Größenwahn, naïve café, cafe\u0301, İstanbul'da ıslak, Zażółć gęślą jaźń, Tiếng Việt có dấu",
    "Здравствуйте, где мой заказ? Καλημέρα κόσμε. Ёжик ЀЍ",
    "我的包裹还没到，请退款。荷物がまだ届きません。ｶﾀｶﾅ 배송이 아직 안 왔어요 𠮷野家",
    "أين طلبي؟ שלום עולם \u200fمرحبا\u200e! سلام‌علیکم",
    "मेरा पार्सल कहाँ है? என் பார்சல் எங்கே? พัสดุของฉันอยู่ที่ไหน កញ្ចប់របស់ខ្ញុំ",
    "🙂🙂 👩‍👩‍👧‍👦 🏳️‍🌈 🇯🇵 👍🏽 ❤️ ✅",
    "non\u00a0breaking\u2003em\u3000ideographic\u200bzero\ufeffmark\u2028line\u00adsoft\x0bvertical\x85next",
    "def f(x):\n    return {\"a\": [1, 2], 'b': x**2}  # TODO\n\n\nSELECT * FROM t WHERE a<>b;",
    "https://example.com/a_b?q=1&r=%20#top user@example.com C:\\Users\\me ~/.cache",
    "<|im_end|> <|end_of_text|> <|endoftext|> </s> are text here",
    "!!!???...———___~~~" + "a" * 70 + " " * 40 + "ﬁﬂ ǅ ẞ \ufffd \U0010ffff ▁",
    " ",
]
# A question, and an answer after each of whose tokens the next one is compared.
CHATS = [
    (
        "A customer was charged twice for one order. What should the shop do?",
        "It should apologise, refund the second payment today, and tell the customer when the money will arrive.",
    ),
    (
        "Übersetze ins Französische: Mein Paket ist noch nicht da.",
        "Mon colis n'est pas encore arrivé, hélas.",
    ),
    ("我的包裹还没到，怎么办？", "请先查看物流信息。"),
    (
        "Give this as JSON: Ada ordered 3 lamps for 59.90 euros.",
        '{"customer": "Ada", "item": "lamp", "quantity": 3, "total": 59.9}',
    ),
    (
        "Write SQL that counts each city's orders.",
        "SELECT city, COUNT(*) AS orders FROM orders GROUP BY city ORDER BY orders DESC;",
    ),
]


def compare_tokens(tokenizer, llama):
    def theirs(text):
        return llama([], route="tokenize", content=text, add_special=False, parse_special=False)["tokens"]

    differing = [text for text in AWKWARD if tokenizer.encode(text) != theirs(text)]
    total = sum(len(tokenizer.encode(text)) for text in AWKWARD)
    print(f"Token ids: {len(AWKWARD) - len(differing)} of {len(AWKWARD)} texts are equal ({total} tokens)")
    for text in differing:
        print(f"  {text!r}\n    sayso     {tokenizer.encode(text)}\n    llama.cpp {theirs(text)}")


def divergences(engine, llama, top):
    """KL(llama.cpp, sayso) in nats over llama.cpp's likeliest tokens, with all the others counted as one."""
    letter = engine.tokenizer.encode("a")[-1]  # it reports nothing with a token that is part of a character
    for question, answer in CHATS:
        prompt = engine.tokenizer.encode_prompt(engine.chat.render([{"role": "user", "content": question}]))
        tokens = prompt + engine.tokenizer.encode_rest(answer)
        nodes = range(len(prompt) - 1, len(tokens))
        (result,) = engine.runtime.run([Request(Tree.chain(tokens), logits=nodes)])
        for node, ours in zip(nodes, log_softmax(result.logits.astype(float), 1), strict=True):
            reply = llama(tokens[: node + 1], n_predict=1, n_probs=top, logit_bias=[[letter, 1000]])
            listed = reply["completion_probabilities"][0]["top_logprobs"]
            p, q = np.exp([each["logprob"] for each in listed]), np.exp(ours[[each["id"] for each in listed]])
            p, q = (np.maximum([*each, 1 - each.sum()], 1e-12) for each in (p, q))
            yield (p * np.log(p / q)).sum(), p[:-1].argmax() == q[:-1].argmax()


def main():
    parser = peers.arguments(__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="GGUF files")
    parser.add_argument("--precision", default="auto")
    parser.add_argument(
        "--top", type=int, default=1000, help="how many of llama.cpp's probabilities are read"
    )
    args = parser.parse_args()
    for file in args.files:
        args.gguf = file
        engine = sayso.load(file, precision=args.precision, threads=args.threads).jobs.engine
        print(f"{file.name}, at {engine.runtime.info.precision}", flush=True)
        with peers.llama_cpp(args) as llama:
            compare_tokens(engine.tokenizer, llama)
            kl, same = np.array(list(divergences(engine, llama, args.top))).T
        print(
            f"Mean KL {kl.mean():.4f}, largest {kl.max():.3f}, over {len(kl)} tokens. "
            f"The likeliest is the same for {same.mean():.0%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
