# Recall and NDCG of new contacts, against tuned baselines.
_target_: pigi.experiments.people.recommendation.run
users: 5000  # the maximum number of known test users, and of new ones
tuning_users: 1000  # the same limit, for tuning the baselines
ablations: [no_attention, no_interactions, no_embedding, no_qnbn, paper]
max_exposures: [1.0, 0.3, 0.1, 0.03, 0.01]  # fractions of the lists, for the curve of recall against coverage
late_users: 0.2  # the fraction of users to insert by `add`, for a second table; 0 skips it
seeds: 5  # consecutive seeds to average, starting at `seed`
