# A base model with four worked examples. The stop strings end it before it invents a fifth problem.
dataset: math500
prompt: four-shot
model: {backend: vllm, path: Qwen/Qwen2.5-7B, input_mode: completion}
decode:
  temperature: 0.6
  top_p: 0.95
  max_output_tokens: 2048
  samples_per_problem: 256
  stop_after_correct: 16
  stop: ["\nProblem", "问题:"]
