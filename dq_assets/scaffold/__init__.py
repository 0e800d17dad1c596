"""Writes first drafts for people to edit: schemas from files, and projects from databases."""
