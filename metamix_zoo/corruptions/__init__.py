"""The common corruptions of Hendrycks & Dietterich (2019), as batched and seeded tensor code."""
