# A ground fact. on(block1#block2) has the name "on" and the params ["block1", "block2"].
string name
string[] params
