# One greedy answer to each problem, with no request to reason.
dataset: math500
prompt: no-cot
model: {backend: vllm, path: Qwen/Qwen2.5-7B-Instruct}
decode: {temperature: 0, max_output_tokens: 1024}
