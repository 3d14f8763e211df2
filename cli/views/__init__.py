"""The commands' standard tables and live views, which turn ads and counts into lines."""
