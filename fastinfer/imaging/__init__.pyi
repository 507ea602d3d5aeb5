from .denoising import Denoised as Denoised
from .denoising import denoise as denoise
from .image_files import Picture as Picture
from .image_files import read_image as read_image
from .image_files import read_pages as read_pages
from .image_files import write_image as write_image
from .image_files import write_pages as write_pages
