"""Words and files for people and programs: messages, the summary, Markdown, HTML and JSON.

All of them are made from plain records, which cross xdist. Nothing here imports pytest or TVM.
"""
