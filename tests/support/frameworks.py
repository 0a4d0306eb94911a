"""Runs an agent in each framework against a mock provider, and returns the log that it writes."""

import asyncio
import json

QUESTION = "Please refund my order."


def find_order(ref: str) -> str:
    """Find an order."""
    return "done"


def refund(to: str, amount: int) -> str:
    """Pay money back."""
    return "done"


def _langchain_messages(model, streamed):
    from langchain.agents import create_agent

    agent = create_agent(model, [find_order, refund])
    asked = {"messages": [{"role": "user", "content": QUESTION}]}
    if not streamed:
        return agent.invoke(asked)["messages"]
    states = [*agent.stream(asked, stream_mode=["messages", "values"])]
    return next(state for mode, state in reversed(states) if mode == "values")["messages"]


def langchain_with_openai(url, streamed):
    from langchain_core.load import dumpd
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="m", base_url=f"{url}/v1", api_key="none", output_version="v1")
    return {"messages": dumpd(_langchain_messages(model, streamed))}


def langchain_with_anthropic(url, streamed):
    from langchain_anthropic import ChatAnthropic

    model = ChatAnthropic(model="m", base_url=url, api_key="none", max_tokens=99)
    return {"messages": [one.model_dump() for one in _langchain_messages(model, streamed)]}


def openai_agents(url, streamed):
    import agents
    from openai import AsyncOpenAI

    async def run():
        client = AsyncOpenAI(base_url=f"{url}/v1", api_key="none")
        tools = [agents.function_tool(find_order), agents.function_tool(refund)]
        agent = agents.Agent("shop", tools=tools, model=agents.OpenAIResponsesModel("m", client))
        config = agents.RunConfig(tracing_disabled=True)
        if not streamed:
            return await agents.Runner.run(agent, QUESTION, run_config=config)
        result = agents.Runner.run_streamed(agent, QUESTION, run_config=config)
        async for _ in result.stream_events():
            pass
        return result

    return {"items": asyncio.run(run()).to_input_list()}


def pydantic_ai(url, streamed):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def run():
        model = OpenAIChatModel("m", provider=OpenAIProvider(f"{url}/v1", "none"))
        agent = Agent(model, tools=[find_order, refund], instructions="Help the customer.")
        if not streamed:
            return (await agent.run(QUESTION)).all_messages_json()
        async with agent.run_stream(QUESTION) as result:
            await result.get_output()
            return result.all_messages_json()

    return json.loads(asyncio.run(run()))


FRAMEWORKS = [langchain_with_openai, langchain_with_anthropic, openai_agents, pydantic_ai]
