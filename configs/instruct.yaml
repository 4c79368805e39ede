# An instruction-tuned model, zero-shot, with the field's standard one-line instruction.
dataset: [math500, aime24]
prompt: math-chat  # no-cot asks only for the boxed answer
model:
  backend: vllm
  path: Qwen/Qwen2.5-Math-7B-Instruct
  runtime: {max_context_tokens: 4096}
decode: {temperature: 0.6, top_p: 0.95, max_output_tokens: 3072, samples_per_problem: 256, stop_after_correct: 16}
