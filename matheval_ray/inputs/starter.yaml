# A matheval config. Check it with `matheval run config.yaml --dry-run`, then run it without --dry-run.

# A benchmark's name (aime24, math500, gsm8k, ...), a file of problems and answers, or a list of either.
dataset: starter

# A shipped prompt or a path. Use math-chat for a full-sized chat model; this one suits a tiny one.
prompt: starter-chat

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct  # a Hub name or a checkpoint folder
  backend: auto                              # vLLM where there is an NVIDIA GPU, else transformers
  input_mode: chat                           # or completion, for a base model
  # runtime: {tensor_parallel_size: 2, max_context_tokens: 4096}

decode:
  temperature: 0.7
  seed: 0
  max_output_tokens: 48      # real benchmarks need thousands
  samples_per_problem: 8     # raise it and run again: only the new samples are generated
  # stop_after_correct: 16   # at 256 samples and more, the same curve from far fewer tokens

# cluster: {max_replicas: 8}
# scoring: {parser: matheval, k: [1, 8]}
# output: {root: "s3://bucket/runs"}   # the default is $MATHEVAL_ROOT, else outputs/runs
