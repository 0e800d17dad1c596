"""What is sensitive, what may leave the warehouse, and how a person is forgotten.

Its modules stand at different layers, since the lowest code must know what an error may say, while
erasure needs the whole project. So this file imports none of them.
"""
