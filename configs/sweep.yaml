# One run for each checkpoint, called sweep-step-1000 and so on. `matheval report configs/sweep.yaml` draws them all.
dataset: [math500, aime24, amc23]
model:
  backend: vllm
  runtime: {tensor_parallel_size: 2, max_context_tokens: 8192}
models:  # each entry is a path, or keys that override `model`
  - /checkpoints/step-1000
  - /checkpoints/step-2000
  - {name: base, path: Qwen/Qwen2.5-7B-Instruct}
decode:
  temperature: 0.6
  top_p: 0.95
  max_output_tokens: 4096
  samples_per_problem: 1024
  stop_after_correct: 64  # more than 16, for the small differences between close checkpoints
cluster: {max_replicas: 32}
