# matheval score RUN --parser cascade --judge configs/judges/hosted.yaml
model:
  backend: openai
  endpoint: https://api.example.com/v1
  api_model: the-model
  api_key_env: JUDGE_API_KEY
  runtime: {requests_per_second: 16}
decode: {temperature: 0, max_output_tokens: 1024}  # a thinking judge needs more
rules: matheval  # the parser that goes first
parallel: false  # true also sends the answers that the rules accept
