# A tiny chat model on twelve easy problems. It needs no GPU.
dataset: starter
prompt: starter-chat
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  backend: auto
decode:
  temperature: 0.7
  seed: 0
  max_output_tokens: 48
  samples_per_problem: 8
