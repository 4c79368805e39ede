# The keys of the openai backend. The other sections are as in vllm.yaml.
dataset: starter
model:
  backend: openai
  endpoint: http://localhost:8000/v1  # the base URL, or the whole route
  api_model: served-name
  # api_key_env: OPENAI_API_KEY       # the variable's name; leave it out for a server without keys
  input_mode: chat                    # or completion
  thinking: true                      # optional; a reply cut short without </think> then has no answer
  reasoning_parameter: chat_template_kwargs.enable_thinking  # where `thinking` goes in the request
  runtime:
    max_concurrency: 256              # requests in flight on each replica; there is one by default
    requests_per_second: 50           # for each replica; default no cap
    timeout_seconds: 180              # of silence, not of the whole reply
    max_retries: 6
    omit: []                          # request fields that the server rejects, such as [seed, top_k]
    extra_body: {}                    # more request fields, such as {reasoning_effort: high}
decode: {temperature: 0.6, max_output_tokens: 4096, samples_per_problem: 8}
