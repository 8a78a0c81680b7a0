"""The least bytes and arithmetic that a model's steps need, worked out from its config."""

from dataclasses import dataclass

from shapes import Config


@dataclass
class Work:
    config: Config

    def layers(self, kind: str) -> int:
        types: list[str] = self.config.get("layer_types", ["full_attention"] * self.config["num_hidden_layers"])
        return types.count(kind)

    def size(self, *names: str) -> int:
        """The product of these fields, of which a missing one is 0."""
        product = 1
        for name in names:
            product *= self.config.get(name, 0)
        return product

    def dense_weights(self) -> int:
        """Those of all layers that every token uses."""
        queries, keys = self.size("num_attention_heads", "head_dim"), self.size("num_key_value_heads", "head_dim")
        attention = 2 * queries + 2 * keys + (queries if self.config.get("attn_output_gate") else 0)
        values = self.size("linear_num_value_heads", "linear_value_head_dim")
        recurrent = 2 * self.size("linear_num_key_heads", "linear_key_head_dim") + 3 * values
        layers, recurrent_layers = self.size("num_hidden_layers"), self.layers("linear_attention")
        mlp = self.experts() or 3 * self.size("intermediate_size")  # A router, or all of a dense one.
        rows = (layers - recurrent_layers) * attention + recurrent_layers * recurrent + layers * mlp
        return rows * self.size("hidden_size")

    def experts(self) -> int:
        return self.size("num_experts") or self.size("num_local_experts")

    def expert_weights(self) -> int:
        """Those of one expert in every layer."""
        inner = self.size("moe_intermediate_size") or self.size("intermediate_size")
        return 3 * inner * self.size("hidden_size", "num_hidden_layers")

    def keys_seen(self, position: float) -> float:
        """By one token, in all layers."""
        window = min(position, self.size("sliding_window"))
        return self.layers("full_attention") * position + self.layers("sliding_attention") * window

    def state_numbers(self) -> int:
        head = self.size("linear_key_head_dim", "linear_value_head_dim")
        return self.layers("linear_attention") * self.size("linear_num_value_heads") * head

    def bytes_moved(self, sequences: int, tokens: int, context: int) -> float:
        """By a step of `tokens` in all, if they choose their experts uniformly."""
        experts = self.experts()
        used = experts * (1 - (1 - self.size("num_experts_per_tok") / experts) ** tokens) if experts else 0
        expert_bytes = 17 / 32 if "quantization_config" in self.config else 2
        weights = 2 * (self.dense_weights() + self.size("vocab_size", "hidden_size"))
        cache = 4 * self.keys_seen(context) * self.size("num_key_value_heads", "head_dim") + 8 * self.state_numbers()
        return float(weights + used * self.expert_weights() * expert_bytes + sequences * cache)

    def flops(self, sequences: int, tokens: int, mean_position: float) -> float:
        weights = self.dense_weights() + self.size("num_experts_per_tok") * self.expert_weights()
        attention = 2 * self.keys_seen(mean_position) * self.size("num_attention_heads", "head_dim")
        head = self.size("vocab_size", "hidden_size")
        return 2 * (tokens * (weights + attention + 3 * self.state_numbers()) + sequences * head)
