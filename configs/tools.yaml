# The model may run Python, in a sandbox, before it answers. Every node needs bubblewrap.
dataset: math500
prompt: tool-chat
model: {backend: vllm, path: Qwen/Qwen2.5-7B-Instruct}
decode: {temperature: 0.6, max_output_tokens: 4096, samples_per_problem: 16}
tools: {max_turns: 3, timeout_seconds: 20, memory_mb: 1024, max_output_chars: 2000}
