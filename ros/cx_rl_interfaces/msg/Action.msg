# A ground action. stack(block2#block1) has the name "stack" and the params ["block2", "block1"].
string name
string[] params
