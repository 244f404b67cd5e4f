"""The web dashboard: a JSON API over the inspection layer, and the page that shows it."""
