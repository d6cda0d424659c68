"""The one step that turns what earlier releases stored into today's forms, in memory.

Those releases read some text otherwise than its writer meant it. Such text is rewritten to say
what was really proven, and each change comes with a remark for the reader. Hashes are of the text
as it was stored, so they are checked first.
"""
