# A thinking model. Only the text after </think> is graded, so watch the truncated share.
dataset: [aime24, aime25, hmmt-feb25]
model:
  backend: vllm
  path: Qwen/Qwen3-8B
  thinking: true  # not needed for a model that always thinks
decode:
  temperature: 0.6
  top_p: 0.95
  top_k: 20
  max_output_tokens: 32768
  samples_per_problem: 256
  stop_after_correct: 16
