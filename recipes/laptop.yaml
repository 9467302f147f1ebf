# The best settings that were measured for a laptop without a GPU: a probe on a frozen DINOv2-base.
#
#   fieldtune recipes laptop > my-region.yaml    # then edit name and data
#   fieldtune run my-region.yaml --dry-run
#   fieldtune run my-region.yaml
#
# docs/figures.md compares it with tuning a smaller model. It needs `pip install '.[transformers]'`.
name: laptop
data:
  field:
    # Any export that `fieldtune inspect` reads, with a site for each image. If it has no boxes, add
    # `detections: megadetector.json` or `detector: megadetector`: crops matter more than any setting below.
    - {path: labels.json, images: images}
  # clean:                     # a folder per label; needed for the gap, but not for the field gain
  #   - {path: photos}         # or "online:inaturalist", which fetches photos of the taxonomy's species
  # taxonomy: taxonomy.csv     # label, kingdom ... species, common_name
  # caps: {per_class: 1000, per_burst: 1}   # for a large corpus, since a core reads only a few crops a second
  split: {folds: 5} # every site is tested once, and the model that ships then learns from them all
model:
  backbone: transformers:facebook/dinov2-base # a 350 MB download
  tune: probe
