"""Models that also learn from the links between users."""

MODELS = {"sorec": "sorec.SoRec", "social-mf": "social_mf.SocialMF", "trust-svd": "trust_svd.TrustSVD"}
