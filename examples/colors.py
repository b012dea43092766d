"""Color quantization: reduces a photograph to 16 colors and writes it to colors.png."""

from matplotlib.image import imsave
from sklearn.datasets import load_sample_image

from nucleate import KMeans

photo = load_sample_image("china.jpg")
model = KMeans(16, random_state=0).fit(photo.reshape(-1, 3))  # Reads uint8 without a copy.
palette = model.cluster_centers_.round().astype("uint8")
imsave("colors.png", palette[model.labels_].reshape(photo.shape))
print(palette.shape)  # (16, 3)
