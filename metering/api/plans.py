"""Endpoints for plans and subscriptions."""

from metering.accounts import get_customer
from metering.api.routing import Call, Endpoints, Page, Paging
from metering.core.search import Search
from metering.plans import store
from metering.plans.views import PlanView, SubscriptionView, plan_view, subscription_views

endpoints = Endpoints()


class PlanQuery(Paging, frozen=True):
    """`search` looks in the id and the name."""

    search: Search | None = None


@endpoints.get("/plans", "token")
def list_plans(call: Call, query: PlanQuery) -> Page[PlanView]:
    """List the plans, in order of id. A bound reader sees those that its customer has held."""
    with call.ledger.db.read() as connection:
        found = store.list_plans(
            connection, call.principal.customer_id, after=query.cursor, limit=query.limit + 1, search=query.search
        )
    return query.page([plan_view(plan, call.ledger.currency) for plan in found], lambda plan: plan.id)


@endpoints.get("/plans/{id}", "token")
def get_plan(call: Call, id: str) -> PlanView:
    """Show a plan."""
    with call.ledger.db.read() as connection:
        return plan_view(store.get_plan(connection, id, call.principal.customer_id), call.ledger.currency)


@endpoints.get("/customers/{id}/subscriptions", "token")
def list_subscriptions(call: Call, id: str, query: Paging) -> Page[SubscriptionView]:
    """List a customer's subscriptions, oldest first. A bound reader sees none that was replaced."""
    call.principal.narrow(id)
    with call.ledger.db.read() as connection:
        own = store.list_subscriptions(connection, [get_customer(connection, id).id])
    numbered = list(enumerate(subscription_views(own, call.ledger.zone), 1))[query.after_number or 0 :]
    if call.principal.customer_id:
        numbered = [each for each in numbered if each[1].status != "replaced"]
    page = query.page(numbered, lambda each: each[0])
    return Page([view for _, view in page.data], page.next_cursor)
