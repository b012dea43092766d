"""Document topics: clusters the sections of Python's language reference by their TF-IDF vectors."""

from pydoc_data.topics import topics

from sklearn.feature_extraction.text import TfidfVectorizer

from nucleate import KMeans

vectorizer = TfidfVectorizer(stop_words="english", min_df=2, token_pattern="[a-z]{4,}")
X = vectorizer.fit_transform(topics.values())
model = KMeans(8, metric="cosine", random_state=0).fit(X)

words = vectorizer.get_feature_names_out()
for size, center in zip(model.cluster_sizes_, model.cluster_centers_, strict=True):
    print(f"{size:3} sections:", *words[center.argsort()[:-6:-1]])
