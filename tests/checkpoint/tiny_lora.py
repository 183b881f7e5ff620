"""A LoRA with seeded random weights, saved by PEFT."""


def tiny_lora(base, folder, vocabulary=None, auto="AutoModelForCausalLM", **settings):
    """Returns PEFT's model. `vocabulary` gives the embeddings more rows."""
    import peft
    import torch
    import transformers

    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = getattr(transformers, auto).from_pretrained(base)
        if vocabulary:
            model.resize_token_embeddings(vocabulary, mean_resizing=False)
        usual = {"task_type": "CAUSAL_LM", "r": 4, "lora_alpha": 12, "target_modules": ["q_proj", "v_proj"]}
        model = peft.get_peft_model(model, peft.LoraConfig(**usual | settings))
        for weight in model.parameters():
            if weight.requires_grad:
                weight += 0.05 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model
