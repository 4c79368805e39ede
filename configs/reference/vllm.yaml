# Every key for the vllm backend. Values are the defaults, unless a comment says otherwise.
dataset:                       # required
  - math500                    # a benchmark
  - name: mine                 # a file; the name defaults to its stem
    path: data/mine.csv
    limit: 100                 # the first rows; default all
    tolerance: 0.01            # relative, for measured quantities; default 0
  - hub: openai/gsm8k          # any Hub dataset
    subset: main
    split: test
    columns: {problem: question, answer: answer}  # only where the usual names don't fit
prompt: math-chat              # a shipped prompt, a chat folder or a completion file
model:
  backend: vllm                # default auto
  path: Qwen/Qwen3-8B          # required: a Hub name or a checkpoint folder
  name: qwen3                  # a label; default the path's last part
  # revision: main             # pinned to a commit at the first start
  # tokenizer_path: other/repo
  input_mode: chat             # or completion
  # thinking: true             # the template's enable_thinking; unset leaves its default
  runtime:
    tensor_parallel_size: 1    # GPUs for each replica, on one node
    dtype: auto
    max_context_tokens: 8192   # default the model's own
    max_num_seqs: 256          # samples in flight on each replica
    trust_remote_code: false
    gpu_memory_utilization: 0.9  # this and any other key go to vLLM's engine arguments
decode:
  temperature: 0.6             # required
  max_output_tokens: 4096      # required
  samples_per_problem: 1024    # default 1
  stop_after_correct: 16       # default off
  seed: 0
  top_p: 1.0
  top_k: 0                     # off
  min_p: 0.0
  min_output_tokens: 0
  repetition_penalty: 1.0
  presence_penalty: 0.0
  frequency_penalty: 0.0
  stop: []
  stop_token_ids: []
cluster:
  # address: "head:6379"       # default RAY_ADDRESS, else an embedded Ray
  min_replicas: 1
  max_replicas: 32             # default what the cluster has now; set it to drive the autoscaler
  band_size: 64
  commit_seconds: 30
  stall_seconds: 300           # this long without a token means a hung engine
  startup_seconds: 3600
scoring:
  parser: matheval
  k: [1, 16, 256, 1024]        # default 1, 2, 4, ... and the depth
  by: []                       # dataset columns to break accuracy down by
output:
  root: outputs/runs           # default $MATHEVAL_ROOT, else this; may be a URI
