# A base model with the four examples of the Minerva paper, loaded from MATH's training split.
# That split has no ids, so each is chosen by a phrase. `ids` chooses by id or row number.
dataset: math
prompt: completion
examples:
  dataset: math-train
  containing: ['\frac{\sqrt{x-2}}{\sqrt{5-x}}', '\det \mathbf{B} = 12', 'Terrell usually lifts two 20-pound', '6x-4y&=a']
model: {backend: vllm, path: Qwen/Qwen2.5-7B, input_mode: completion}
decode: {temperature: 0, max_output_tokens: 1024, stop: ["\nProblem", "问题:"]}
scoring: {by: [level, type]}
