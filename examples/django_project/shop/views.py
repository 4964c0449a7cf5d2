from django.db import transaction
from django.http import JsonResponse

from shop.models import Order
from shop.tasks import confirm


def orders(request):
    if request.method == "POST":
        with transaction.atomic():
            order = Order.objects.create(item=request.POST.get("item", ""))
            # With `delay`, a worker could look for the order before it is committed.
            confirm.delay_on_commit(order.pk)
    return JsonResponse({"orders": list(Order.objects.values())})
