"""A LoRA's folder in fp32, against PEFT's own result and against the checkpoint that PEFT merges."""

import tempfile
from pathlib import Path

import numpy as np
import peers
import peft
import torch
import transformers

import sayso
from sayso.checkpoint.folder import write_settings
from sayso.checkpoint.source import find_checkpoint
from sayso.runtime import Request, Tree

TEXT = "You charged me twice for order 48213, and the parcel is late. Wo ist mein Paket? 请退款。"


def random_lora(model):
    """Rank-stabilized, on every linear layer, with patterns of ranks and alphas and a replaced norm."""
    config = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=8,
        lora_alpha=16,
        use_rslora=True,
        target_modules="all-linear",
        rank_pattern={"q_proj": 4},
        alpha_pattern={r"layers\.1\..*": 4},
        modules_to_save=["model.norm"],
    )
    torch.manual_seed(0)
    model = peft.get_peft_model(model, config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.002 * torch.randn_like(weight)
    return model


def main():
    args = peers.arguments(__doc__).parse_args()
    torch.set_num_threads(args.threads)
    base = find_checkpoint(args.model)
    model = random_lora(
        transformers.AutoModelForCausalLM.from_pretrained(base.folder, dtype=torch.float32)
    ).eval()

    def run(folder):
        engine = sayso.load(folder, precision="fp32", threads=args.threads).jobs.engine
        tokens = engine.tokenizer.encode(TEXT)
        return tokens, engine.runtime.run([Request(Tree.chain(tokens), logits=range(len(tokens)))])[0].logits

    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        model.save_pretrained(lora := Path(scratch, "lora"))
        tokens, ours = run(lora)
        others = {"PEFT": model(input_ids=torch.tensor([tokens])).logits[0].numpy()}
        with model.disable_adapter():
            bare = model(input_ids=torch.tensor([tokens])).logits[0].numpy()
        model.merge_and_unload().save_pretrained(merged := Path(scratch, "merged"))
        write_settings(base, merged)
        others |= {"the merged checkpoint": run(merged)[1], "the base, with no LoRA": bare}
    for name, logits in others.items():
        print(f"Largest difference in a logit from {name}: {np.abs(ours - logits).max():.2g}")


if __name__ == "__main__":
    main()
