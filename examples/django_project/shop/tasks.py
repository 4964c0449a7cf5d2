from potatoq import shared_task
from potatoq.utils.log import get_task_logger
from shop.models import Order

logger = get_task_logger(__name__)


@shared_task
def confirm(pk):
    order = Order.objects.get(pk=pk)
    order.confirmed = True
    order.save()


@shared_task
def report():
    logger.info("%d orders are confirmed.", Order.objects.filter(confirmed=True).count())


@shared_task
def clear_out():
    Order.objects.filter(confirmed=True).delete()
