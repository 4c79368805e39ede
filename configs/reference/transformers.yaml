# The keys of the transformers backend. The other sections are as in vllm.yaml.
dataset: starter
prompt: starter-chat
model:
  backend: transformers
  path: HuggingFaceTB/SmolLM2-360M-Instruct
  runtime:
    dtype: auto          # float32 on the CPU, the checkpoint's own on a GPU
    max_num_seqs: 32     # the batch
    device: cpu          # default cuda where the replica has a GPU
    threads: 2           # default the machine's cores, up to 16
    trust_remote_code: false
decode: {temperature: 0.7, max_output_tokens: 48, samples_per_problem: 8}
