from django.db import models


class Order(models.Model):
    item = models.TextField()
    confirmed = models.BooleanField(default=False)
