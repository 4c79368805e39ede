# A base model, zero-shot: it continues "Problem: ... Solution:".
dataset: math500
prompt: completion
model: {backend: vllm, path: Qwen/Qwen2.5-7B, input_mode: completion}
decode: {temperature: 0.6, max_output_tokens: 2048, samples_per_problem: 64, stop: ["\nProblem:"]}
