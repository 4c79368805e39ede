# A 70B model on eight GPUs a replica, on a cluster that grows to eight replicas. It is gated: set HF_TOKEN.
dataset: [math500, olympiadbench]
model:
  backend: vllm
  path: meta-llama/Llama-3.3-70B-Instruct
  runtime: {tensor_parallel_size: 8, max_context_tokens: 8192}
decode: {temperature: 0.6, top_p: 0.95, max_output_tokens: 4096, samples_per_problem: 1024, stop_after_correct: 16}
cluster: {max_replicas: 8}
output: {root: "s3://my-bucket/runs"}
