# Which model should we deploy? Zero-shot backbones and VLMs, on clean photos and on your own traps.
#
#   fieldtune recipes study > study.yaml    # then edit data
#   ollama pull qwen3-vl:2b-instruct && ollama pull gemma3:4b
#   fieldtune run study.yaml
#
# It follows arXiv 2609.11916: one test set for every model, the gap at each taxonomic rank, closed and open questions,
# and each finding repeated on two disjoint samples of sites. All of it goes into one report.
# It has not been run with these models: see docs/figures.md for what has.
name: study
data:
  field: # each source is a collection in the report
    - {path: labels.json, images: images}
  clean:
    - {path: photos}
  taxonomy: taxonomy.csv # scientific names are needed for the prompts, the ranks and the open answers
  caps: {per_class: 300, per_burst: 1} # a VLM takes seconds for each image
  split: {val: 0.1, test: 0.6} # little is trained, so most sites can be tested
model:
  backbone: open_clip:hf-hub:imageomics/bioclip-2 # zero-shot, it is the report's baseline
  tune: probe # what a few labels add; the other models are set against this
evaluate:
  checklist: gbif # only a complete list can show that a name is invented
  others:
    - {name: BioCLIP, backbone: open_clip:hf-hub:imageomics/bioclip}
    - {name: CLIP, backbone: open_clip:ViT-B-16/openai}
    - {name: Qwen3-VL 2B, vlm: "qwen3-vl:2b-instruct", url: "http://localhost:11434/v1"}
    - {name: Gemma 3 4B, vlm: "gemma3:4b", url: "http://localhost:11434/v1"}
    # - {name: SpeciesNet, file: speciesnet-predictions.json}
