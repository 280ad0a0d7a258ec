"""What the self-tuning models need beside their kernels: features, an additive term and a blend."""
