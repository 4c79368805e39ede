# A hosted model. The key is read from the environment and stored nowhere.
dataset: aime25
model:
  backend: openai
  endpoint: https://api.example.com/v1
  api_model: the-model
  api_key_env: OPENAI_API_KEY
  runtime: {max_concurrency: 64, requests_per_second: 10}
decode: {temperature: 1, max_output_tokens: 16384, samples_per_problem: 16}
