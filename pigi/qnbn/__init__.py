"""The query neighbor Bayesian network (QNBN): the probability of a user's next contact, given their contacts.

``rules`` defines the association rules, ``inference`` computes all posteriors of a query in closed form,
``explanation`` extracts the subnetwork of one candidate, and ``literal`` is the paper's sampled network.
"""
