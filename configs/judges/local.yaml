# matheval score RUN --parser cascade --judge configs/judges/local.yaml
model:
  backend: vllm
  path: Qwen/Qwen2.5-32B-Instruct
  runtime: {tensor_parallel_size: 2, max_context_tokens: 8192}
decode: {temperature: 0, max_output_tokens: 16}
