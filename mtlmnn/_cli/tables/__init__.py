"""Reading and writing the command line's tables. docs/command-line.md describes the rules for users.

`read.read_chunks` picks a reader for each file, from `text_and_sheets`, `parquet` or `typed_formats`. Every
reader yields `base.Chunk`s, so that later steps need not know the format. `training` gathers the chunks
into one table for a fit, and `queries` turns them, one at a time, into rows for a saved model. Both find
their columns with `columns`, convert them with `cells`, and look for likely mistakes with `checks`.

Terms:

gap
    A cell without a usable value.
record
    A line that stands for one thing in the user's table. `predict` writes one line for each record.
void record
    A record that holds no data, such as a name with nothing beside it. It gives no row to a model.
"""
